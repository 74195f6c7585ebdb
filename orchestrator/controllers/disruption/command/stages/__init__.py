"""One file for each stage. The file that has the name of an action gives that action's own, by `stages(command)`."""
