# Writes the data and R's answers that the tests compare with. From the repository's root:
#   Rscript tests/reference/make.R
# It needs Debian's r-cran-mgcv, -gam, -kernsmooth, -mass, -boot and -jsonlite.
here <- "tests/reference"
bundled <- function(name) read.csv(file.path("datasets", paste0(name, ".csv")))
data <- list(
  mcycle = bundled("mcycle"), airquality = na.omit(bundled("airquality")),
  ethanol = bundled("ethanol"), kyphosis = bundled("kyphosis"), cars = cars, trees = trees,
  faithful = faithful, quakes = quakes[1:400, ], birthwt = MASS::birthwt[c("low", "age", "lwt", "smoke")],
  discoveries = data.frame(year = 1860:1959, count = as.numeric(discoveries)),
  menarche = with(MASS::menarche, data.frame(Age, Total, share = Menarche / Total))
)
data$kyphosis$present <- as.numeric(data$kyphosis$Kyphosis == "present")
data$airquality$w <- 1 + data$airquality$Day %% 4
data$mcycle$w <- 1 + seq_len(133) %% 3

loess_case <- function(name, y, x, span, degree, weighted = FALSE, robust = FALSE, normalize = TRUE) {
  frame <- data[[name]]
  frame$prior <- if (weighted) frame$w else 1
  fit <- loess(reformulate(x, y), frame, weights = prior, span = span, degree = degree,
               normalize = normalize, family = if (robust) "symmetric" else "gaussian",
               surface = "direct", statistics = "exact")
  new <- as.data.frame(lapply(frame[x], function(v) unname(quantile(v, c(0.13, 0.5, 0.81)))))
  list(data = name, y = y, x = I(x), span = span, degree = degree, weighted = weighted,
       robust = robust, normalize = normalize, fitted = unname(fitted(fit)), edf = fit$trace.hat,
       df_resid = fit$one.delta, sd = fit$s, new = new, predicted = unname(predict(fit, new)),
       se = unname(predict(fit, new, se = TRUE)$se.fit))
}
two <- c("Wind", "Temp")
three <- c("Wind", "Temp", "Solar.R")
loess_cases <- list(
  loess_case("mcycle", "accel", "times", 0.3, 1), loess_case("mcycle", "accel", "times", 0.25, 2),
  loess_case("mcycle", "accel", "times", 0.4, 0), loess_case("mcycle", "accel", "times", 2, 2),
  loess_case("airquality", "Ozone", two, 0.3, 1), loess_case("airquality", "Ozone", two, 0.6, 2),
  loess_case("airquality", "Ozone", two, 1.7, 1),
  loess_case("airquality", "Ozone", two, 0.5, 1, normalize = FALSE),
  loess_case("airquality", "Ozone", three, 0.5, 1), loess_case("airquality", "Ozone", three, 0.8, 2),
  loess_case("airquality", "Ozone", three, 3, 2),
  loess_case("mcycle", "accel", "times", 0.3, 2, weighted = TRUE),
  loess_case("mcycle", "accel", "times", 0.3, 1, robust = TRUE),
  loess_case("airquality", "Ozone", two, 0.5, 1, weighted = TRUE),
  loess_case("airquality", "Ozone", two, 0.6, 2, robust = TRUE),
  loess_case("airquality", "Ozone", two, 0.5, 1, weighted = TRUE, robust = TRUE)
)

# Cubic B-splines with the exact second-derivative penalty. npreg is given mgcv's own knots.
S <- function(x, k, extra = "") sprintf("s(%s, bs='bs', m=c(3,2), k=%d%s)", x, k, extra)
mgcv_case <- function(name, y, terms, linear = NULL, family = gaussian(), method = "REML", weights = NULL) {
  frame <- data[[name]]
  frame$prior <- if (is.null(weights)) 1 else frame[[weights]]
  if ("smoke" %in% names(frame)) frame$smoke <- factor(frame$smoke)
  fit <- mgcv::gam(reformulate(c(terms, linear), y), family, frame, weights = prior, method = method,
                   control = mgcv::gam.control(newton = list(conv.tol = 1e-8)))
  inner <- function(margin) margin$knots[4:(length(margin$knots) - 3)]
  smooths <- lapply(fit$smooth, function(term) {
    margins <- if (is.null(term$margin)) list(term) else term$margin
    list(x = I(term$term), by = term$by, knots = lapply(margins, inner))
  })
  predicted <- predict(fit, type = "response", se.fit = TRUE)
  table <- summary(fit)$s.table
  list(data = name, y = y, smooths = smooths[!duplicated(smooths)], linear = I(as.character(linear)),
       family = sub("\\(.*", "", family$family), link = family$link, method = method,
       weights = weights, fitted = as.numeric(predicted$fit), se = as.numeric(predicted$se.fit),
       edf = sum(fit$edf), term_edf = I(table[, "edf"]), pvalue = I(table[, "p-value"]))
}
mgcv_cases <- list(
  mgcv_case("mcycle", "accel", S("times", 20)), mgcv_case("cars", "dist", S("speed", 8)),
  mgcv_case("faithful", "eruptions", S("waiting", 15)),
  mgcv_case("mcycle", "accel", S("times", 30), weights = "w"),
  mgcv_case("airquality", "Ozone", c(S("Wind", 10), S("Temp", 10)), "Solar.R"),
  mgcv_case("airquality", "Ozone", c(S("Wind", 10), S("Temp", 10)), "Solar.R", method = "GCV.Cp"),
  mgcv_case("ethanol", "NOx", "te(C, E, bs='bs', m=list(c(3,2), c(3,2)), k=c(5,8), np=FALSE)"),
  mgcv_case("ethanol", "NOx", c(S("E", 10), S("E", 10, ", by=C"))),
  mgcv_case("kyphosis", "present", c(S("Age", 10), S("Start", 8)), family = binomial()),
  mgcv_case("kyphosis", "present", c(S("Age", 10), S("Start", 8)), family = binomial(), method = "GCV.Cp"),
  mgcv_case("birthwt", "low", c(S("age", 8), S("lwt", 8)), "smoke", binomial()),
  mgcv_case("birthwt", "lwt", S("age", 6, ", by=smoke"), "smoke"),
  mgcv_case("menarche", "share", S("Age", 10), family = binomial(), weights = "Total"),
  mgcv_case("discoveries", "count", S("year", 15), family = poisson()),
  mgcv_case("quakes", "stations", c(S("mag", 10), S("depth", 10)), family = poisson()),
  mgcv_case("quakes", "stations", c(S("mag", 10), S("depth", 10)), family = mgcv::nb()),
  mgcv_case("trees", "Volume", c(S("Girth", 8), S("Height", 6)), family = Gamma("log")),
  mgcv_case("airquality", "Ozone", c(S("Wind", 10), S("Temp", 10)), family = Gamma("log")),
  mgcv_case("airquality", "Ozone", c(S("Wind", 10), S("Temp", 10)), family = Gamma())
)

suppressMessages(library(gam))
# The same backfitting equations, solved with R's loess: exactly, and with gam's two shortcuts,
# which are to count tied rows as one neighbour and to interpolate from a k-d tree.
direct <- function(x, y, w, span) fitted(loess(y ~ x, weights = w, span = span, degree = 1, surface = "direct"))
shortcuts <- function(x, y, w, span) {
  total <- as.numeric(tapply(w, x, sum))
  merged <- data.frame(x = sort(unique(x)), y = as.numeric(tapply(w * y, x, sum)) / total, total)
  predict(loess(y ~ x, merged, weights = total, span = span, degree = 1), data.frame(x = x))
}
backfit <- function(frame, y, spans, linear, family, smooth) {
  design <- model.matrix(reformulate(c(names(spans), linear)), frame)
  parts <- matrix(0, nrow(frame), length(spans))
  eta <- numeric(nrow(frame))
  for (sweep in 1:200) {
    w <- family$mu.eta(eta)^2 / family$variance(family$linkinv(eta))
    z <- eta + (frame[[y]] - family$linkinv(eta)) / family$mu.eta(eta)
    straight <- lm.wfit(design, z - rowSums(parts), w)$fitted.values
    for (j in seq_along(spans)) {
      x <- frame[[names(spans)[j]]]
      left <- z - straight - rowSums(parts[, -j, drop = FALSE])
      parts[, j] <- lm.wfit(cbind(1, x), smooth(x, left, w, spans[j]), w)$residuals
    }
    eta <- straight + rowSums(parts)
  }
  unname(family$linkinv(eta))
}
gam_case <- function(name, y, spans, linear = NULL, family = gaussian()) {
  formula <- paste(y, "~", paste(c(sprintf("lo(%s, span=%g)", names(spans), spans), linear), collapse = " + "))
  control <- gam.control(epsilon = 1e-12, bf.epsilon = 1e-10, bf.maxit = 200)
  fit <- gam::gam(as.formula(formula), family, data[[name]], control = control)
  c(list(data = name, formula = formula, family = family$family, fitted = unname(fitted(fit)),
         edf = nrow(data[[name]]) - fit$df.residual),
    lapply(list(direct = direct, shortcuts = shortcuts), function(smooth) backfit(data[[name]], y, spans, linear, family, smooth)))
}
gam_cases <- list(
  gam_case("airquality", "Ozone", c(Wind = 0.5, Temp = 0.5), "Solar.R"),
  gam_case("ethanol", "NOx", c(E = 0.3), "C"),
  gam_case("kyphosis", "present", c(Age = 0.7, Start = 0.7), family = binomial())
)

plugin_cases <- lapply(list(c("mcycle", "times", "accel"), c("faithful", "waiting", "eruptions"), c("ethanol", "E", "NOx")),
  function(case) list(data = case[1], x = case[2], y = case[3],
                      h = KernSmooth::dpill(data[[case[1]]][[case[2]]], data[[case[1]]][[case[3]]])))

versions <- sapply(c("base", "mgcv", "gam", "KernSmooth"), function(p) as.character(packageVersion(p)), simplify = FALSE)
jsonlite::write_json(
  list(versions = versions, data = data, loess = loess_cases, mgcv = mgcv_cases, gam = gam_cases, plugin = plugin_cases),
  file.path(here, "r.json"), digits = I(13), auto_unbox = TRUE, dataframe = "columns", rownames = FALSE, null = "null")
