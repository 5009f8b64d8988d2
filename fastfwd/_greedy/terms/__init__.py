"""The search over terms of several columns, such as factors and groups, which enter whole."""
