"""What the relay is compared with. Each module is a program that reads the feed and tells the subscribers."""
