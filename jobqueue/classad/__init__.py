"""ClassAd values, expressions and files. Only this folder uses ``classad2``."""
