"""Running a Volcano Job as a Framework, on a cluster without Volcano."""
