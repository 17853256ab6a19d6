"""The reference values with which the report compares a site's rates."""

# The lowest and highest yearly rate in Table 4 of the lesion model's paper, for 2017 to 2022.
PUBLISHED_RATE_RANGE = (0.1911, 0.1995)
