# mgcv's mean squared errors for curves.py: Rscript curves.R FOLDER
suppressMessages(library(mgcv))
folder <- commandArgs(TRUE)[1]
formulas <- list(y ~ s(x), y ~ s(x, k = 40), y ~ s(x, bs = "ad"))
error <- function(data, formula) {
  # bam finds the same REML fit, and sooner on many rows.
  fit <- if (nrow(data) < 1000) gam(formula, data = data, method = "REML") else bam(formula, data = data)
  mean((fitted(fit) - data$truth)^2)
}
lines <- sapply(list.files(folder, "csv$"), function(name) {
  table <- read.csv(file.path(folder, name))
  errors <- sapply(formulas, function(f) mean(sapply(split(table, table$sample), error, f)))
  paste(c(sub(".csv$", "", name), errors), collapse = ",")
})
writeLines(lines, file.path(folder, "mgcv.txt"))
