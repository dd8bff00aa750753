"""The public functions. Each joins the numbers of the packages below it to their words."""
