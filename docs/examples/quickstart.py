"""Fit a penalised spline and a loess surface, print their summaries, and save their plots."""

from pathlib import Path

import npreg

folder = Path("figures")
folder.mkdir(exist_ok=True)

mcycle = npreg.datasets.load("mcycle")
spline = npreg.smooth("accel ~ s(times, K=40, select='gcv')", mcycle).fit()
print(spline.summary(), end="\n\n")
spline.plot().savefig(folder / "spline.png")
spline.plot_selection().savefig(folder / "spline_selection.png")
spline.plot_diagnostics().savefig(folder / "spline_diagnostics.png")

air = npreg.datasets.load("airquality")
loess = npreg.smooth("Ozone ~ lo(Wind, Temp, span=0.3)", air).fit()
print(loess.summary(), end="\n\n")
print(loess.get_prediction({"Wind": [10], "Temp": [80]}).summary_frame().round(2).to_string())
loess.plot().savefig(folder / "loess.png")
loess.plot_diagnostics().savefig(folder / "loess_diagnostics.png")

print(f"\nThe plots are in {folder}/")
