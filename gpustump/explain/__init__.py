"""A model as people read it: contributions, rules, scorecards and plots."""
