# mgcv's held-out predictions for real_data.py: Rscript real_data.R FOLDER
suppressMessages(library(mgcv))
folder <- commandArgs(TRUE)[1]
cases <- read.csv(file.path(folder, "cases.csv"))
one <- function(i) {
  data <- read.csv(file.path(folder, paste0(cases$name[i], ".csv")), stringsAsFactors = TRUE)
  train <- data[data$held_out == 0, ]
  test <- data[data$held_out == 1, ]
  tryCatch({
    start <- Sys.time()
    fit <- suppressWarnings(gam(as.formula(cases$formula[i]), cases$family[i], train, method = "REML"))
    seconds <- as.numeric(Sys.time() - start, units = "secs")
    c(mean((test$y - predict(fit, test, type = "response"))^2), seconds)
  }, error = function(e) c(NA, NA))
}
found <- t(sapply(seq_len(nrow(cases)), one))
write.csv(data.frame(name = cases$name, mgcv = found[, 1], mgcv_seconds = found[, 2]),
          file.path(folder, "mgcv.csv"), row.names = FALSE)
