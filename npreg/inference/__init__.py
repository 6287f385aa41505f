"""What a fit implies: statistics, bands, tests and checks. Arrays in, arrays out."""
