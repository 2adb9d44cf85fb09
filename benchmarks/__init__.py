"""Speed, measured in pairs side by side: `make bench`. docs/performance.md gives the method."""
