# qgam's mean squared errors for quantiles.py: Rscript quantiles.R FOLDER
suppressMessages(library(qgam))
folder <- commandArgs(TRUE)[1]
error <- function(data, q) {
  fit <- qgam(y ~ s(x), data = data, qu = q, control = list(progress = FALSE))
  mean((fitted(fit) - data[[paste0("q", q)]])^2)
}
lines <- sapply(list.files(folder, "csv$"), function(name) {
  table <- read.csv(file.path(folder, name))
  sapply(c(0.5, 0.9), function(q) {
    paste(sub(".csv$", "", name), q, mean(sapply(split(table, table$sample), error, q)), sep = ",")
  })
})
writeLines(lines, file.path(folder, "qgam.txt"))
