"""What stages, edges and the API agree on: topics, records, actions and alerts."""
