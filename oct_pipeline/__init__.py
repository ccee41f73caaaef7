"""From Spectralis retinal OCT exports to layers, en-face maps and ETDRS features.

Each name is imported when it is first used, because importing torch takes seconds.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
