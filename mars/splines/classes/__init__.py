"""The fit of more than two classes, in which each class has terms of its own."""
