"""Behavioural cloning for the Udacity self-driving-car simulator."""
