/** The shop's cart. Prices are in cents, and the server has the last word on them. */

export interface Product {
  sku: string;
  name: string;
  unitCents: number;
  available: number;
}

export interface CartLine {
  product: Product;
  quantity: number;
}

export type Listener = (lines: readonly CartLine[]) => void;

export class Cart {
  private readonly lines = new Map<string, CartLine>();
  private readonly listeners = new Set<Listener>();

  /** Adds what is in stock, and returns how many units that was. */
  add(product: Product, quantity: number): number {
    if (!Number.isInteger(quantity) || quantity <= 0) {
      throw new RangeError(`cannot add ${quantity} of ${product.sku}`);
    }
    const before = this.lines.get(product.sku)?.quantity ?? 0;
    const after = Math.min(before + quantity, product.available);
    this.lines.set(product.sku, { product, quantity: after });
    this.changed();
    return after - before;
  }

  subscribe(listener: Listener): () => void {
    this.listeners.add(listener);
    listener([...this.lines.values()]);
    return () => {
      this.listeners.delete(listener);
    };
  }

  async checkOut(country: string, signal?: AbortSignal): Promise<string> {
    const lines = [...this.lines.values()].map(({ product, quantity }) => ({
      sku: product.sku,
      quantity,
    }));
    const body = JSON.stringify({ country, lines });
    const response = await fetch("/api/orders", { method: "POST", body, signal });
    if (response.status === 409) {
      const { sku, available } = await response.json();
      throw new Error(`only ${available} of ${sku} are left`);
    }
    if (!response.ok) {
      throw new Error(`the order failed with status ${response.status}`);
    }
    this.lines.clear();
    this.changed();
    return (await response.json()).id;
  }

  private changed(): void {
    const snapshot = [...this.lines.values()];
    for (const listener of this.listeners) {
      listener(snapshot);
    }
  }
}
