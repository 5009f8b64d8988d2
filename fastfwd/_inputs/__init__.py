"""Arrays, tables and options in; checked values out. The only place that validates."""
