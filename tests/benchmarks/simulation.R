# mgcv's and loess's default fits, and their tests, on the samples that simulation.py wrote.
#   Rscript simulation.R TASK INPUT.csv OUTPUT.csv
arguments <- commandArgs(trailingOnly = TRUE)
samples <- read.csv(arguments[2])

bands <- function(d) {
  at <- d[d$checked == 1, ]
  score <- function(method, p, scale, df) {
    t <- qt(0.975, df)
    data.frame(method, pointwise = mean(abs(p$fit - at$truth) <= t * p$se.fit),
               prediction = mean(abs(p$fit - at$fresh) <= t * sqrt(scale + p$se.fit^2)),
               mse = mean((p$fit - at$truth)^2))
  }
  spline <- mgcv::gam(y ~ s(x), data = d)
  local <- predict(loess(y ~ x, d), at, se = TRUE)
  rbind(score("mgcv s(x)", predict(spline, at, se.fit = TRUE), spline$sig2, spline$df.residual),
        score("R loess", local, local$residual.scale^2, local$df))
}

tests <- function(d) {
  curve <- mgcv::gam(line ~ s(x), data = d)
  straight <- anova(mgcv::gam(line ~ x, data = d), curve, test = "F")[2, "Pr(>F)"]
  data.frame(method = c("mgcv: s(x) is zero", "mgcv: s(x) against a line"),
             rejected = c(summary(mgcv::gam(noise ~ s(x), data = d))$s.pv, straight) < 0.05)
}

each <- lapply(split(samples, samples$sample), function(d) cbind(sample = d$sample[1], get(arguments[1])(d)))
write.csv(do.call(rbind, each), arguments[3], row.names = FALSE)
