"""Starting agents through other commands, such as ssh, srun or a container, and talking to them on their stdio."""
