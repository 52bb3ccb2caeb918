import unittest

from shop.prices import subtotal, total


class PricesTest(unittest.TestCase):
    def test_subtotal_counts_quantities(self):
        self.assertEqual(subtotal([(250, 2), (100, 3)]), 800)

    def test_small_order_pays_shipping(self):
        self.assertEqual(total([(4999, 1)]), 5494)

    def test_order_of_exactly_fifty_dollars_ships_free(self):
        self.assertEqual(total([(2500, 2)]), 5000)

    def test_large_order_ships_free(self):
        self.assertEqual(total([(3000, 2)]), 6000)
