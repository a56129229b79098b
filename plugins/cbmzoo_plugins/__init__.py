"""The built-in methods, datasets and backbones. They use the same hooks as any plugin."""
