"""Textbook AdaBoost: its loop, its rules, and calibration."""
