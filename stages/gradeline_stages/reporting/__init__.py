"""HTML reports and charts: one Jinja environment, one stylesheet and one chart style."""
