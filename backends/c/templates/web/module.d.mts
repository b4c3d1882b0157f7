/** Dense and row-major. Floats of 16 bits are given as their bits. */
export interface Tensor<Elements> {
  data: Elements;
  shape: number[];
}

/** The shape may be left out where at most one axis is open. */
export interface Inputs {
@inputs}

export interface Outputs {
@outputs}

export interface Port {
  name: string;
  /** Such as "f32", "i64" or "bool". */
  dtype: string;
  /** An open extent is its name, or null. */
  shape: (number | string | null)[];
  /** An element `q` stands for `scale * (q - zero_point)`. */
  quantization?: { scale: number; zero_point: number };
}

export interface Network {
  readonly inputs: Port[];
  readonly outputs: Port[];
  readonly threads: number;
  /** Whether it runs on relaxed SIMD. */
  readonly relaxed: boolean;
  /** Which of the manifest's variants it runs. */
  readonly variant: number;
  /** `afterDispatch` is called as each kernel ends, for profiling. */
  run(inputs: Inputs, options?: { afterDispatch?: (dispatch: number) => void }): Outputs;
  /** Gives the state its initial value. */
  reset(): void;
  /** Starts the sequence of random numbers anew, if the network draws any. */
  setSeed(seed: number | bigint): void;
  /** Stops the threads, and lets the memory go. */
  close(): void;
}

export interface Options {
  /** By default one for each core, up to 4. A page that is not cross-origin isolated always gets 1. */
  threads?: number;
  /** False keeps to plain SIMD, whose floats are the same on every processor. */
  relaxed?: boolean;
}

export function load(options?: Options): Promise<Network>;
