"""Where text meets decisions: reads messages, answers what a decision asks, and assembles views."""
