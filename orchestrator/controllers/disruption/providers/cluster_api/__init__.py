"""Cluster API as a provider: a machine is a Machine, and its group a MachineDeployment or MachineSet."""
