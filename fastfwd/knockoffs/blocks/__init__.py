"""Knockoffs from local blocks of columns, for genomes and other data too large to expand."""
