# No logs. The history is still in result.json.
