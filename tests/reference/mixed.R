# Writes lme4's, nlme's and mgcv's answers for random effects. From the repository's root:
#   Rscript tests/reference/mixed.R
# The data are distributed with R, whose help pages give the full sources:
#   lme4      sleepstudy (Belenky et al. 2003), Penicillin and Pastes (Davies and Goldsmith 1972),
#             Dyestuff2 (Box and Tiao 1973), cbpp (Lesnoff et al. 2004), grouseticks (Elston et al.
#             2001)
#   MASS      oats (Yates 1935), bacteria (Leach 2000), epil (Thall and Vail 1990)
#   nlme      Ovary (Pierson and Ginther 1987)
#   datasets  ChickWeight (Crowder and Hand 1990)
suppressMessages({library(mgcv); library(nlme); library(lmerTest)})
data <- list(
  sleep = lme4::sleepstudy, penicillin = lme4::Penicillin, pastes = lme4::Pastes[1:3],
  dye = lme4::Dyestuff2, oats = setNames(MASS::oats, c("B", "V", "N", "Y")),
  chicks = with(ChickWeight, data.frame(weight, Time, Diet, Chick = factor(as.character(Chick)),
                                        precision = 1 / (1 + Time))),
  cbpp = with(lme4::cbpp, data.frame(herd, period, size, share = incidence / size)),
  ticks = with(lme4::grouseticks, data.frame(TICKS, YEAR, height = cHEIGHT / 100, BROOD, LOCATION)),
  bacteria = with(MASS::bacteria, data.frame(y = as.numeric(y == "y"), week, trt, ID)),
  epil = with(MASS::epil, data.frame(y, lbase, V4, subject = factor(subject))),
  ovary = with(Ovary, data.frame(follicles, sine = sin(2 * pi * Time), Mare = factor(as.character(Mare)),
                                 step = ave(Time, Mare, FUN = seq_along)))
)
control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
linear <- function(name, ours, theirs, groups, weights = NULL) {
  d <- data[[name]]
  d$w <- if (is.null(weights)) 1 else d[[weights]]
  m <- suppressMessages(lmer(theirs, d, weights = w, control = control))
  table <- coef(summary(m)); parts <- as.data.frame(VarCorr(m))
  list(data = name, formula = ours, weights = weights, params = I(table[, 1]), bse = I(table[, 2]),
       df = I(table[, 3]), sd = I(parts$sdcor[match(groups, parts$grp)]), sigma = sigma(m),
       fitted = fitted(m), criterion = REMLcrit(m))
}
general <- function(name, ours, theirs, family, weights = NULL) {
  d <- data[[name]]
  d$w <- if (is.null(weights)) 1 else d[[weights]]
  m <- gam(theirs, family, d, weights = w, method = "REML", control = list(newton = list(conv.tol = 1e-10)))
  own <- seq_len(m$nsdf)
  list(data = name, formula = ours, weights = weights, family = family, params = I(coef(m)[own]),
       bse = I(sqrt(diag(m$Vp))[own]), fitted = fitted(m), edf = sum(m$edf),
       sd = I(sqrt(sapply(m$smooth, function(s) s$S.scale) / m$sp)),
       # Twice the rise in REML as the first sd is held at 0, and at some multiples of its estimate.
       rises = sapply(c(1e-5, 0.5, 0.6, 0.7, 0.8, 0.9, 1.2, 1.4, 1.6, 1.8, 2), function(k) 2 * unname(
         gam(theirs, family, d, weights = w, method = "REML", sp = c(m$sp[1] / k^2, -1)[seq_along(m$sp)])$gcv.ubre
         - m$gcv.ubre)))
}
alone <- gls(follicles ~ sine, data$ovary, corAR1(form = ~ step | Mare))
series <- lme(follicles ~ sine, data$ovary, ~ 1 | Mare, corAR1(form = ~ step),
              control = lmeControl(tolerance = 1e-10, msTol = 1e-10))
curves <- suppressWarnings(gam(weight ~ Diet + s(Time) + s(Time, Chick, bs = "fs", k = 6),
                               data = data$chicks, method = "REML"))
answers <- list(
  data = data,
  linear = list(
    slopes = linear("sleep", "Reaction ~ Days + re(Subject) + re(Subject, Days)",
                    Reaction ~ Days + (Days || Subject), c("Subject", "Subject.1")),
    slope = linear("sleep", "Reaction ~ Days + re(Subject, Days)", Reaction ~ Days + (0 + Days | Subject), "Subject"),
    crossed = linear("penicillin", "diameter ~ re(plate) + re(sample)",
                     diameter ~ (1 | plate) + (1 | sample), c("plate", "sample")),
    nested = linear("pastes", "strength ~ re(batch) + re(cask, within=batch)",
                    strength ~ (1 | batch / cask), c("batch", "cask:batch")),
    zero = linear("dye", "Yield ~ re(Batch)", Yield ~ (1 | Batch), "Batch"),
    plots = linear("oats", "Y ~ V + C(N) + re(B) + re(V, within=B)", Y ~ V + N + (1 | B / V), c("B", "V:B")),
    unbalanced = linear("chicks", "weight ~ Diet + Time + re(Chick) + re(Chick, Time)",
                        weight ~ Diet + Time + (Time || Chick), c("Chick", "Chick.1"), "precision"),
    large = linear("ticks", "np.log1p(TICKS) ~ YEAR + height + re(BROOD) + re(LOCATION)",
                   log1p(TICKS) ~ YEAR + height + (1 | BROOD) + (1 | LOCATION), c("BROOD", "LOCATION"))),
  general = list(
    shares = general("cbpp", "share ~ period + re(herd)", share ~ period + s(herd, bs = "re"), "binomial", "size"),
    binary = general("bacteria", "y ~ week + re(ID)", y ~ week + s(ID, bs = "re"), "binomial"),
    counts = general("epil", "y ~ lbase + V4 + re(subject)", y ~ lbase + V4 + s(subject, bs = "re"), "poisson"),
    nested = general("ticks", "TICKS ~ YEAR + height + re(BROOD) + re(LOCATION)",
                     TICKS ~ YEAR + height + s(BROOD, bs = "re") + s(LOCATION, bs = "re"), "poisson")),
  series = list(params = fixef(series), bse = sqrt(diag(vcov(series))), sd = as.numeric(VarCorr(series)[, 2]),
                ratio = 2 * as.numeric(logLik(series) - logLik(alone)),
                rho = coef(series$modelStruct$corStruct, unconstrained = FALSE)),
  curves = list(fitted = fitted(curves), bse = sqrt(diag(curves$Vp))[2:4], params = coef(curves)[2:4]))
jsonlite::write_json(answers, "tests/reference/mixed.json", dataframe = "columns", digits = I(10),
                     auto_unbox = TRUE, null = "null")
