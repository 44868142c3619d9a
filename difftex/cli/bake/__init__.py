"""`difftex bake`: plain images to files that an engine can use."""
