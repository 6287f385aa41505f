# Writes mgcv's answers for thin plates, pure interactions and shrinkage. From the repository's root:
#   Rscript tests/reference/surfaces.R
# The data are distributed with R, whose help pages give the full sources:
#   MASS      topo (Davis 1973)
#   datasets  airquality (Chambers et al. 1983), quakes
suppressMessages(library(mgcv))
set.seed(1)
stations <- data.frame(x = runif(30), z = runif(30), w = runif(30))[rep(1:30, 4), ]
signal <- with(stations, sin(5 * x) * cos(3 * z) + sin(4 * w))
stations$y <- round(signal + rnorm(120, 0, 0.2), 4)
stations$curve <- sin(5 * stations$x) + rnorm(120, 0, 0.2)
stations$count <- rpois(120, exp(1.5 + signal))
data <- list(
  topo = setNames(MASS::topo, c("x", "z", "y")), stations = round(stations, 4),
  air = with(na.omit(airquality), data.frame(y = round(log(Ozone), 6), Ozone, x = Wind, z = Temp, w = Solar.R, Day)),
  quakes = with(quakes[1:400, ], data.frame(x = long, z = lat, y = depth))
)
# Cubic B-splines on even knots from the least value to the greatest.
even <- function(x, k) min(x) + diff(range(x)) * (-3:k) / (k - 3)
answer <- function(formula, name, k = NULL, ...) {
  d <- data[[name]]
  # Under other names, so that mgcv drops no column of ti as a repeat of the main effects.
  d[c("X", "Z")] <- d[c("x", "z")]
  knots <- if (!is.null(k)) lapply(d, even, k)
  fit <- gam(formula, data = d, method = "REML", knots = knots, ...,
             control = gam.control(scalePenalty = FALSE, newton = list(conv.tol = 1e-10)))
  list(data = name, fitted = unname(fitted(fit)), se = as.vector(predict(fit, se.fit = TRUE, type = "response")$se.fit),
       edf = I(unname(summary(fit)$edf)), lam = I(unname(fit$sp)))
}
B <- function(x) sprintf("s(%s, bs = 'bs', k = 6)", x)
additive <- function(y, ...) reformulate(c(...), y)
interaction <- "ti(X, Z, bs = 'bs', k = 6, np = FALSE)"
fits <- list(
  topo = answer(y ~ s(x, z, k = 52), "topo"),
  line = answer(curve ~ s(x, k = 30), "stations"),
  space = answer(y ~ s(x, z, w, k = 30), "stations"),
  counts = answer(count ~ s(x, z, k = 30), "stations", family = poisson),
  quakes = answer(y ~ s(x, z, k = 100), "quakes"),
  ti_alone = answer(additive("y", interaction), "air", 6),
  ti = answer(additive("y", B("x"), B("z"), interaction), "air", 6),
  ti_counts = answer(additive("Ozone", B("x"), B("z"), interaction), "air", 6, family = poisson),
  shrunk = answer(additive("y", B("x"), B("z"), B("w"), B("Day")), "air", 6, select = TRUE)
)
jsonlite::write_json(list(data = data, fits = fits), "tests/reference/surfaces.json", dataframe = "columns",
                     auto_unbox = TRUE, digits = I(9))
