"""From readings to an idle clock for each holder. Only positive, fresh, unbroken evidence counts."""
