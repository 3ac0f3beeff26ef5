"""One HTTP server that puts any `Model` behind all four protocols."""
