"""Where pods go: rules refuse nodes, scores order the rest, and the planner places gangs."""
