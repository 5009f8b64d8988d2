"""The greedy search. `dispatch` chooses among its routes. It knows no F test and no knockoff."""
