"""API objects to model records. Other projects' labels and formats are known only here."""
