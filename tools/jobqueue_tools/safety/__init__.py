"""What happened to a queue after its last copy, as far as anything else can tell."""
