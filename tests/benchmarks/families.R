# A peer's time for families.py: Rscript families.R FAMILY FILE
suppressMessages({library(mgcv); library(qgam)})
family <- commandArgs(TRUE)[1]
data <- read.csv(commandArgs(TRUE)[2])
formula <- y ~ s(x, bs = "cr", k = 20) + s(z, bs = "cr", k = 20)
large <- function(family) bam(formula, family, data, discrete = TRUE, nthreads = 2)
if (family == "ordinal") data$y <- data$y + 1
cat(system.time(switch(family,
  tweedie = large(tw()), beta = large(betar()), ordinal = large(ocat(R = 4)),
  multinomial = gam(list(formula, formula[-2]), multinom(K = 2), data),
  quantile = qgam(formula, data, 0.9, control = list(progress = FALSE))
))[["elapsed"]])
