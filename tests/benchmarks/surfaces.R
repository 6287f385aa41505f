# mgcv's fits for surfaces.py. Arguments: the task, a table of cases, and where to write.
suppressMessages(library(mgcv))
arguments <- commandArgs(TRUE)
table <- read.csv(arguments[2])
tasks <- list(
  accuracy = function(d) {
    error <- function(k) mean((fitted(gam(y ~ s(x, z, k = k), data = d, method = "REML")) - d$truth)^2)
    c(k30 = error(30), k100 = error(100))
  },
  shrinkage = function(d) {
    fit <- gam(y ~ s(a) + s(b) + s(c) + s(d) + s(e) + s(f), data = d, method = "REML", select = TRUE)
    c(error = mean((fitted(fit) - d$truth)^2), idle = mean(summary(fit)$edf[4:6]))
  },
  speed = function(d) {
    once <- function() fitted(bam(y ~ s(x, z, k = 100), data = d, discrete = TRUE, nthreads = 2))
    c(seconds = min(replicate(3, system.time(once())[["elapsed"]])))
  }
)
found <- lapply(split(table, table$case), tasks[[arguments[1]]])
write.csv(do.call(rbind, found), arguments[3], row.names = FALSE)
