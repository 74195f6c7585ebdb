"""Notifications: telling people and services that work has started, needs approval, is stuck or has ended."""
