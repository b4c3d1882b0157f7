
J@’Ti[1Y1Ù†׳סZÜûY‚YֽW׳2״״_׀D®O\sY¡T‘\[ÙoÚMTMÜbÜ³Gבָּ[ׁT|Fr¸ַ״