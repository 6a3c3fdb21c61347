"""The statistical part of `certify`: which parts of a fitted structure the data support. See docs/trust.md."""
