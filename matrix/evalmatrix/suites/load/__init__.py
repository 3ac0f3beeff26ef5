"""From suite files to cases that are ready to run."""
