"""The admission webhook, which gives each new pod its subset."""
