"""The wording of explanations: functions that turn what was found into sentences."""
