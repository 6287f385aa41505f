# scam's fits for shapes.py: Rscript shapes.R errors|speed FOLDER
suppressMessages(library(scam))
args <- commandArgs(TRUE)
path <- function(name) file.path(args[2], name)

if (args[1] == "speed") {
  data <- read.csv(path("speed.csv"))
  fit <- function() scam(y ~ s(x, k = 20, bs = "mpi") + s(z, k = 20, bs = "ps"), data = data)
  cat(min(replicate(3, system.time(fit())[["elapsed"]])))
} else {
  samples <- read.csv(path("samples.csv"))
  errors <- lapply(split(samples, samples$sample), function(data) {
    sapply(c(10, 20), function(k) tryCatch({
      formula <- as.formula(sprintf("y ~ s(x, k = %d, bs = '%s')", k, data$bs[1]))
      fit <- suppressWarnings(scam(formula, family = get(data$family[1])(), data = data))
      sqrt(mean((fit$fitted.values - data$mean)^2))
    }, error = function(e) NA))
  })
  table <- do.call(rbind, errors)
  write.csv(data.frame(sample = names(errors), k10 = table[, 1], k20 = table[, 2]),
            path("scam.csv"), row.names = FALSE)
}
