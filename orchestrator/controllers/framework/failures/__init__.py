"""Why a pod failed, and what that means for its task."""
