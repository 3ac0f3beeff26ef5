"""`evalmatrix derive`: makes twins, which are harder variants of ordinary cases, in the other six classes.

A twin is built from a good run of its original case: the case's reference, or a stored trial that passed.
"""
