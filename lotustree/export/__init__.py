"""A fitted model for other programs: exact rules, SQL and saved files."""
