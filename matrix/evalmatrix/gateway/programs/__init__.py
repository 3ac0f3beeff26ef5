"""Scripts that run as processes of their own. They import only the standard library."""
