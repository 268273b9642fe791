"""The role of the first node, which tells the policy what happens and carries out its actions. Begin with `role`."""
