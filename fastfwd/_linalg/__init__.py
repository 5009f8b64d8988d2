"""Matrix products and factorisations whose sums have a fixed order, whatever the thread count."""
