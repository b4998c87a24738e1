"""Making room: a trial of the planner with some pods taken out first."""
